"""Draw the README's picture: the values and the policy learnt from the mountain-car log."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import streamtd as st
from streamtd.ingestion import as_stores

ROOT = Path(__file__).resolve().parent.parent
PUSHES = {"action 0": "push left", "action 1": "coast", "action 2": "push right"}


def main() -> None:
    with as_stores(ROOT / "data/mountain_car.csv") as stores:
        model = st.control(stores, "rbf:2,4,8,16", gamma=0.99, diagnostics=False)
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    st.plots.values(model, left)
    for text in st.plots.policy(model, right).get_legend().get_texts():
        text.set_text(PUSHES[text.get_text()])
    png = io.BytesIO()
    figure.savefig(png, dpi=100)
    target = ROOT / "docs/figures/mountain_car.png"
    target.parent.mkdir(exist_ok=True)
    Image.open(png).convert("RGB").quantize(256).save(target, optimize=True)
    print(f"{model}\nwrote {target}")


if __name__ == "__main__":
    main()
