"""The loss alone, distilling a teacher into a narrower, shallower student: python -m examples.distillation

Only the similarities between tokens are compared, so no projection between the widths is needed.
"""

import torch
from torch.utils.data import DataLoader

import simreg
from examples import toy

STUDENT_LAYERS, TEACHER_LAYERS = (1, 2), (2, 4)


def distil(student: torch.nn.Module, teacher: torch.nn.Module, rows: list[dict], epochs: int = 10) -> None:
    similarity_loss = simreg.SimilarityLoss("cka", "toward", weight=1.0)
    optimizer = torch.optim.AdamW(student.parameters(), lr=0.01)
    for epoch in range(1, epochs + 1):
        for batch in DataLoader(rows, batch_size=16):
            with torch.no_grad():
                taught = teacher(**batch, output_hidden_states=True)
            output = student(**batch, output_hidden_states=True)
            term = similarity_loss(
                [output.hidden_states[layer] for layer in STUDENT_LAYERS],
                [taught.hidden_states[layer] for layer in TEACHER_LAYERS],
                batch["attention_mask"],
            )
            (output.loss + term).backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch}: mean CKA {-term.item() / len(STUDENT_LAYERS):.2f}")


if __name__ == "__main__":
    distil(toy.load_model(width=32), toy.load_model(seed=1, width=96, layers=4).eval(), toy.load_rows())
