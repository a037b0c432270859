import knapper
from knapper.cli.options import Knap
from knapper.cli.output import JsonFlag, print_json, print_table, shown
from knapper.core.errors import shape_text


def inspect(model: Knap, as_json: JsonFlag = False) -> None:
    """Show a converted model's inputs, outputs and layers."""
    from knapper.cli.overview import print_overview, type_text

    result = knapper.load(model).inspect()
    if as_json:
        print_json(result)
        return
    rows = [
        (
            "+".join(filter(None, (layer.op, layer.activation))).removeprefix("activation+"),
            type_text(layer),
            layer.device,
            "" if layer.shape is None else shape_text(layer.shape),
            _work_text(layer.macs, layer.name in result.unsized_layers),
            layer.name,
        )
        for layer in result.layers
    ]
    print_table(("Operator", "Type", "Device", "Output", "Multiply-adds", "Layer"), rows, right=[4])
    print()
    print_overview(result)


def _work_text(macs: int, is_unsized: bool) -> str:
    return f"{macs:,}" if macs else shown("unknown") * is_unsized
