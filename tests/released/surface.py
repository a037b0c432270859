"""The public surface, a fact a line. `python -m tests.released.surface` records additions."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import typer

import knapper
import knapper.compat
from knapper.cli import app

HERE = Path(__file__).parent
RECORD = HERE / "surface.txt"


def python_facts(thing, name):
    yield name
    if inspect.isclass(thing):
        if dataclasses.is_dataclass(thing):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
        for member, value in inspect.getmembers(thing):
            if member == "__init__" and thing.__module__.startswith("knapper.compat"):
                yield from python_facts(value, name)
            elif not member.startswith("_") and not hasattr(Exception, member):
                yield from python_facts(value, f"{name}.{member}")
    elif inspect.isfunction(thing):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            position = f"{place}: " * (each.kind is each.POSITIONAL_OR_KEYWORD)
            if each.name != "self":
                yield f"{name}({position}{each.replace(annotation=each.empty)})"


def command_facts(command, name):
    yield name
    for parameter in command.params:
        for spelling in parameter.opts + parameter.secondary_opts:
            yield f"{name} {spelling}{' (required)' * parameter.required}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_facts(inner, f"{name} {word}")


def json_facts(value, name):
    if isinstance(value, list):
        for each in value:
            yield from json_facts(each, f"{name}[]")
    for key in value if isinstance(value, dict) else ():
        yield f"{name}.{key}"
        yield from json_facts(value[key], f"{name}.{key}")


def c_facts(header):
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.S)
    yield from re.findall(r"#define +((?:RKNN|KNAPPER)_(?!API)\w+ +\S.*\S|\w+ +\d)", text)
    text = " ".join(re.sub(r'#.*|extern "C" \{|\w+_API\b', "", text).split())
    for declaration in re.findall(r"\w[^;{}]*(?:\{[^}]*\}[^;]*)?;", text):
        if enumeration := re.match(r"(?:typedef )?enum[^{]*\{(.*)\} ?(\w*)", declaration):
            yield f"enum {enumeration[2]}".strip()
            base, step = "0", 0
            for name, given in re.findall(r"(\w+)(?: = ([^,]+))?", enumeration[1]):
                base, step = (given.strip(), 0) if given else (base, step)
                yield f"{name} = {base}{f' + {step}' * bool(step)}"
                step += 1
        else:
            yield declaration


def facts():
    for module in (knapper, knapper.compat):
        for name in module.__all__:
            yield from python_facts(getattr(module, name), f"{module.__name__}.{name}")
    yield from command_facts(typer.main.get_command(app), "knapper")
    for command in ("inspect", "profile"):
        arguments = ["-m", "knapper", command, HERE / "format_1" / "int8.knap", "--json"]
        printed = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        yield from json_facts(json.loads(printed.stdout), f"knapper {command} --json: ")
    for header in sorted((HERE.parents[1] / "native" / "include").glob("*.h")):
        yield from (f"{header.name}: {fact}" for fact in c_facts(header))


if __name__ == "__main__":
    lines = dict.fromkeys([*RECORD.read_text().splitlines(), *facts()])
    RECORD.write_text("".join(f"{line}\n" for line in lines))
