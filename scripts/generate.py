"""Rewrite what follows from the list of tools: bin/, the entry points and docs/tools.md."""

import re
from pathlib import Path

from pykaldi_nnet.cli import load_tool, tool_names
from pykaldi_nnet.cli.options import Option, declared_options
from pykaldi_nnet.cli.tool import StandardOptions

ROOT = Path(__file__).resolve().parent.parent


def option_table(options: dict[str, Option]) -> list[str]:
    rows = [
        (f"`--{name}`", f"`{o.shown_default}`" if o.default != "" else "", o.help)
        for name, o in options.items()
    ]
    cells = [" | ".join(row_cell.replace("|", r"\|") for row_cell in row) for row in rows]
    return ["| Option | Default | Meaning |", "|---|---|---|", *(f"| {c} |" for c in cells), ""]


def reference() -> str:
    lines = ["# Tool reference", "", "Made by `make generated`. Every tool takes:", ""]
    lines += option_table(declared_options(StandardOptions))
    for tool in map(load_tool, tool_names()):
        lines += [f"## {tool.name}", "", f"    {tool.name} {tool.synopsis}", ""]
        lines += [
            tool.description,
            "",
            *(option_table(tool.own_options) if tool.own_options else []),
        ]
    return "\n".join(lines)


def project_file() -> str:
    scripts = "".join(f'{name} = "pykaldi_nnet.cli:main"\n' for name in tool_names())
    text = (ROOT / "pyproject.toml").read_text()
    return re.sub(r"(\[project\.scripts\]\n)(.+\n)*", lambda match: match[1] + scripts, text)


def main() -> None:
    for link in (ROOT / "bin").glob("[!.]*"):
        if link.name not in tool_names():
            link.unlink()
    for name in tool_names():
        if not (ROOT / "bin" / name).is_symlink():
            (ROOT / "bin" / name).symlink_to(".launch")
    (ROOT / "pyproject.toml").write_text(project_file())
    (ROOT / "docs" / "tools.md").write_text(reference())


if __name__ == "__main__":
    main()
