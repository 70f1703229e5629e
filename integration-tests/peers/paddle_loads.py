"""Shows that Paddle loads what tensorckpt writes. Run it after transformers_loads.py, with paddlepaddle installed.

python integration-tests/peers/paddle_loads.py WORK_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import paddle


def main(work: Path) -> None:
    expected = np.load(work / "bits.npz")
    paddle.enable_static()
    # Protobuf programs belong to the representation that came before PIR.
    with paddle.pir_utils.OldIrGuard():
        executor = paddle.static.Executor(paddle.CPUPlace())
        program, _, _ = paddle.static.load_inference_model(str(work / "paddle"), executor, model_filename=None)
        variables = [variable for variable in program.list_vars() if variable.persistable]
        assert {variable.name for variable in variables} == set(expected)
        for variable in variables:
            tensor = paddle.static.global_scope().find_var(variable.name).get_tensor()
            assert variable.dtype == tensor._dtype() == paddle.base.core.VarDesc.VarType.BF16
            assert np.array_equal(np.array(tensor), expected[variable.name]), variable.name
    print(f"Paddle loaded {len(variables)} bfloat16 variables, bit for bit")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
