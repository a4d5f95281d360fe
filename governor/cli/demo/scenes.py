"""Who asks what in the demo."""

USERS = ("backend", "analyst", "support")

_TRACE = """\
The import job stops with this. It ran well until we moved the settings into a file of their own.
Traceback (most recent call last):
  File "jobs/load.py", line 41, in run
    batch = settings["batch_size"]
KeyError: 'batch_size'"""
_TABLE = """\
Which region grew fastest from one quarter to the next, and by how much?
| region | Q1 | Q2 |
|--------|----|----|
| north  | 120 | 150 |
| south  | 200 | 210 |
| east   | 80 | 115 |
| west   | 160 | 155 |"""

SCENES = (
    ("support", "Who invented the telephone?"),
    ("support", "Draft a polite email asking a supplier for a revised quote"),
    ("analyst", "Which five stores had the highest average order value last year?"),
    ("analyst", _TABLE),
    ("backend", "Prove that the product of two odd numbers is odd."),
    ("backend", "yes, go on"),
    ("backend", _TRACE),
    ("support", "Dame una receta de tortilla"),
    ("intern", "run the linter"),
    ("intern", "你好啊"),
    ("intern", "What is the capital of Mongolia?"),
)
THROTTLED = "standard"
