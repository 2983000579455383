"""Make the sample models and data from scikit-learn's digits. Needs the `dev` extra."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC

HERE = Path(__file__).parent
TRAIN = (
    "train digits_train.npz --eps 0.3 --clip 0 1 --hidden 32 --eta 0.3 --gamma 1 --penalty norm "
    "--no-balance -o mlp_trained.onnx"
)


def main() -> None:
    x, y = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(
        (x / 16).astype(np.float32), y, test_size=600, stratify=y, random_state=0
    )
    np.savez_compressed(HERE / "digits_train.npz", x_train=x_train, y_train=y_train)
    np.savez_compressed(HERE / "digits.npz", x=x_test, y=y_test)

    svm = LinearSVC(C=0.1, random_state=0).fit(x_train, y_train)
    mlp = MLPClassifier((32,), learning_rate_init=0.01, max_iter=500, random_state=0).fit(x_train, y_train)
    (HERE / "svm.pkl").write_bytes(pickle.dumps(svm))
    (HERE / "mlp.pkl").write_bytes(pickle.dumps(mlp))
    exported = to_onnx(mlp, x_train[:1], options={"zipmap": False}, target_opset=17)
    exported.graph.name = "digits_mlp"
    (HERE / "mlp.onnx").write_bytes(exported.SerializeToString())
    subprocess.run([sys.executable, "-m", "advaudit", *TRAIN.split()], cwd=HERE, check=True)


if __name__ == "__main__":
    main()
