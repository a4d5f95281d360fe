"""Structure that gives a task away: code blocks, stack traces, SQL and tables. Never prose."""

import re

from ...protocol.values import TaskType

_FENCE = re.compile(r"^[ \t]*```[ \t]*([\w+#-]*)[^\n`]*\n([^`]*)", re.MULTILINE)
_DATA_FENCES = {"sql", "csv", "tsv"}
_PROSE_FENCES = {"", "text", "txt", "markdown", "md", "plaintext", "latex", "tex", "math"}
_CODE_LINE = re.compile(
    r"[;{}][ \t\r]*$|^[ \t]*(?:def|class|import|from|return|const|let|var|fn|func|#include)\b"
    r"|\w\([^()\n]{0,80}\)|^[ \t]*[\w.]+ = ",
    re.MULTILINE,
)
_STACK_TRACE = re.compile(
    r"^[ \t]*(?:Traceback \(most recent call last\):"
    r'|File "[^"\n]+", line \d'
    r"|at [^\n]{1,200}\.\w{1,5}:\d+(?::\d+)?\)?[ \t\r]*$"
    r"|goroutine \d+ \[|thread '[^'\n]*' panicked at)",
    re.MULTILINE,
)
_NAME = r"[\w.*`\"]+(?:\([^()\n]{0,60}\))?(?: as \w+)?"
# Upper case marks SQL. In lower case it takes a mark that a sentence would not have.
_SQL = re.compile(
    r"SELECT\s[^;]{1,300}?\sFROM\s+\S|INSERT INTO \w|CREATE TABLE \w|UPDATE \w+ SET \w"
    r"|DELETE FROM \w|select (?:\*|count\(\S+\)) from \w"
    rf"|select {_NAME}(?:, ?{_NAME}){{0,20}} from [\w.]+"
    r" (?:where [\w.]+ ?[=<>]|group by |order by )"
)
_MARKDOWN_TABLE = re.compile(r"\|[ \t]*:?-{3,}+:?[ \t]*\|")
_NUMBER_CELL = re.compile(r"[,\t]-?\d+(?:\.\d+)?%?(?:[,\t]|$)")


def task_type(text: str) -> TaskType | None:
    if "\n" in text:
        if "```" in text and (fence := _FENCE.search(text)):
            language = fence[1].lower()
            if language in _DATA_FENCES:
                return "data_analysis"
            if language not in _PROSE_FENCES or (not language and _CODE_LINE.search(fence[2])):
                return "data_analysis" if not language and _is_sql(fence[2]) else "coding"
        if ("at " in text or "File " in text or "Traceback" in text or "goroutine" in text) and (
            _STACK_TRACE.search(text)
        ):
            return "coding"
        if _has_table(text):
            return "data_analysis"
    return "data_analysis" if _is_sql(text) else None


def _is_sql(text: str) -> bool:
    # Substring tests first: they cost a fraction of a search that finds nothing.
    likely = "select " in text or "FROM" in text or "INTO" in text or "TABLE" in text
    return (likely or " SET " in text) and _SQL.search(text) is not None


def _has_table(text: str) -> bool:
    if "---" in text and _MARKDOWN_TABLE.search(text):
        return True
    if not _NUMBER_CELL.search(text):
        return False
    run = width = 0
    for line in text.splitlines():
        cells = line.count("\t") or line.count(",") - line.count(", ")
        run = run + 1 if cells == width and _NUMBER_CELL.search(line) else 0
        width = cells
        if run >= 2 and cells:
            return True
    return False
