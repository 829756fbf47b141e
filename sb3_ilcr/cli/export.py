"""Write a model's policy as an ONNX file, or as a torch.export program."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model's zip, or the folder of `train`")
    add("-o", "--out", default="policy.onnx", help="a name that ends in .onnx or .pt2 (default: policy.onnx)")
    add("--vec-normalize", metavar="FILE", help="VecNormalize statistics that the zip does not hold, or 'none'")
    add("--overwrite", action="store_true", help="allow replacing an existing output file")


def run(args: argparse.Namespace) -> None:
    from sb3_ilcr.checkpoints.normalization import Normalization
    from sb3_ilcr.deployment.export import export
    from sb3_ilcr.recording.models import read_statistics

    normalization: Normalization | bool = args.vec_normalize is None
    if args.vec_normalize not in (None, "none"):
        normalization = read_statistics(args.vec_normalize) or False
    source = final if (final := Path(args.model, "model.zip")).is_file() else args.model
    usage = export(source, args.out, args.overwrite, normalization)
    print(f"Wrote {args.out}, which acts as the model does.\n{usage}")
