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
    ("backend", "What does this print?\n```python\nprint(sum(range(4)))\n```"),
    ("analyst", "Explain: SELECT region, count(*) FROM orders GROUP BY region"),
    ("backend", _TRACE),
    ("analyst", _TABLE),
    ("backend", "Find the race condition:\n```go\ngo func() { n++ }()\ngo func() { n++ }()\n```"),
    ("backend", "yes, go on"),
    ("support", "Thanks, that fixed it!"),
    ("intern", "Rename the variable:\n```js\nlet a = price * count\n```"),
    ("intern", "Add a type hint:\n```python\ndef double(n): return 2 * n\n```"),
    ("intern", "Is this valid? SELECT * FROM users LIMIT 5"),
)
THROTTLED = "standard"
