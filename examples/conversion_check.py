"""Converts a model to float16, and checks that no value moved by more than rounding explains.

python examples/conversion_check.py samples/base half
"""

import sys

import tensorckpt


def main(model: str, output_directory: str) -> None:
    tensorckpt.read(model, view="chunks", cast="float16").write.format("tensorckpt").save(
        output_directory, copyFrom=model
    )

    # Half a unit in the last place of float16, for normal and for subnormal numbers.
    report = tensorckpt.report(tensorckpt.diff(model, output_directory, rtol=2**-11, atol=2**-25))
    print(report)
    if not report.clean:
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
