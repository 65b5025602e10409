"""What programs can depend on, read from the code: Python names, commands, routes and JSON fields.

Each entry lists what it `offers`, to which a later release may only add, and what it `requires` of a caller, from which
a later release may only take away.
"""

import inspect

import click

import oomdoctor
from oomdoctor.api import Report
from oomdoctor.cli.main import main
from oomdoctor.model.whatif import WhatIf
from oomdoctor.report.compare import Comparison
from oomdoctor.service.app import create_app
from oomdoctor.service.pages import browse, reports

NO_PART_OF_THE_JSON = {"exhibits", "heap"}


def current():
    return {"python": python_names(), "commands": commands(), "routes": routes(), "json": json_fields()}


def broken_promises(recorded, today):
    """A sentence for each way in which a program that was written for `recorded` could fail today."""
    broken = []
    for section, entries in recorded.items():
        for name, then in entries.items():
            now = today[section].get(name)
            if now is None:
                broken.append(f"{name} is gone")
                continue
            broken += [f"{name} has lost {item}" for item in then["offers"] if item not in now["offers"]]
            broken += [f"{name} now requires {item}" for item in now["requires"] if item not in then["requires"]]
    return broken


def entry(offers=(), requires=()):
    return {"offers": sorted(set(offers)), "requires": sorted(set(requires))}


def python_names():
    things = {f"oomdoctor.{name}": getattr(oomdoctor, name) for name in (*oomdoctor.__all__, "load_ipython_extension")}
    for name, member in vars(Report).items():
        if not name.startswith(("_", "model_")):
            things[f"oomdoctor.analyze().{name}"] = member
    things["oomdoctor.Diagnosis.to_json"] = oomdoctor.Diagnosis.to_json
    return {name: _function(thing) if inspect.isfunction(thing) else entry() for name, thing in things.items()}


def _function(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    by_name = [f"{each.name}=" for each in parameters if each.kind != each.POSITIONAL_ONLY]
    by_place = [f"{each.name} at {at}" for at, each in enumerate(parameters) if each.kind != each.KEYWORD_ONLY]
    return entry(by_name + by_place, [each.name for each in parameters if each.default is each.empty])


def commands(command=main, name="oomdoctor"):
    options = [each for each in command.params if isinstance(each, click.Option)]
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    offers = [f"argument {at}{'...' if each.nargs < 0 else ''}" for at, each in enumerate(arguments)]
    requires = [f"argument {at}" for at, each in enumerate(arguments) if each.required]
    for option in options:
        offers += [flag if option.is_flag else f"{flag} VALUE" for flag in (*option.opts, *option.secondary_opts)]
        offers += [f"{option.opts[0]} {choice}" for choice in getattr(option.type, "choices", ())]
        offers += [f"${option.envvar}"] if option.envvar else []
        requires += [option.opts[0]] if option.required else []
    found = {name: entry(offers, requires)}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            found |= commands(command.get_command(context, child), f"{name} {child}")
    return found


def routes():
    description = create_app(service=None).openapi()
    pages = [route for module in (browse, reports) for route in module.router.routes if "GET" in route.methods]
    return {f"GET {page.path}": entry() for page in pages} | {
        f"{method.upper()} {path}": _operation(operation, description["components"]["schemas"])
        for path, methods in description["paths"].items()
        for method, operation in methods.items()
    }


def _operation(operation, models):
    parameters = {f"{each['in']} {each['name']}": each["required"] for each in operation.get("parameters", [])}
    for body in operation.get("requestBody", {}).get("content", {}).values():
        form = body["schema"]
        parameters |= {f"form {name}": name in form["required"] for name in form["properties"]}
    offers = [*parameters]
    models = models | {"Diagnosis": {"type": "object"}}  # Its fields are listed once, under `analyze --json`.
    for status, response in operation["responses"].items():
        offers.append(status)
        if status.startswith("2") and (content := response.get("content", {}).get("application/json")):
            offers += _fields(content["schema"], models, f"{status} ")
    return entry(offers, [name for name, is_required in parameters.items() if is_required])


def json_fields():
    outputs = {"analyze": oomdoctor.Diagnosis, "whatif": WhatIf, "diff": Comparison}
    schemas = {command: model.model_json_schema(mode="serialization") for command, model in outputs.items()}
    return {f"{command} --json": entry(_fields(schema, schema["$defs"])) for command, schema in schemas.items()}


def _fields(schema, models, path=""):
    """Every path with its type, as `.figures.free: integer`, and every fixed value, as `.cause = growth`."""
    if "$ref" in schema:
        schema = models[schema["$ref"].rpartition("/")[2]]
    if schema.get("type") not in (None, "null", "object", "array"):
        yield f"{path}: {schema['type']}"
    yield from (f"{path} = {value}" for value in schema.get("enum", []))
    for alternative in schema.get("anyOf", []):
        yield from _fields(alternative, models, path)
    for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield from _fields(schema[keyword], models, path + step)
    for name, field in schema.get("properties", {}).items():
        if name not in NO_PART_OF_THE_JSON:
            yield f"{path}.{name}"
            yield from _fields(field, models, f"{path}.{name}")
