"""The command that writes an ONNX file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from asc_dist.cli.inference import Model, TrustCode
from asc_dist.errors import UserError
from asc_dist.system.console import out


def export(
    model: Model,
    to: Annotated[Path, Option(metavar="FILE", help="The ONNX file to write.")],
    int8: Annotated[bool, Option("--int8", help="Quantise the networks, unless that costs much accuracy.")] = False,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="A labelled data copy that calibrates and checks --int8.", show_default="its own"),
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Write one ONNX file, from waveform to probabilities."""
    if data and not int8:
        raise UserError("--data is for calibrating --int8. Add that, or leave out --data.")
    from asc_dist.inference.export import export, export_int8

    if int8:
        check = str(export_int8(model, to, data=data, trust_code=trust_code))
    else:
        check = f"On test signals it differs from the model by {export(model, to, trust_code=trust_code):.1e}."
    size = to.expanduser().stat().st_size
    shown = f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
    out.print(f"{to}: {shown}. {check}", soft_wrap=True)
