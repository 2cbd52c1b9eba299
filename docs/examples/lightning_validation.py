"""Log mAP and text metrics in Lightning, and keep the checkpoint with the best mAP.

python lightning_validation.py      # one process
python lightning_validation.py 2    # DDP over two
"""

import sys
import tempfile

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn import functional
from torch.utils.data import DataLoader, StackDataset

import arraymetrics as am
from arraymetrics.torch import CharErrorRate, MeanAveragePrecision, OCRAccuracy

IMAGE_COUNT, BATCH_SIZE, CLASS_COUNT = 45, 8, 12


def make_signs():
    """Generate noisy backbone features for images that have three signs and one text each."""
    corners = 200 * torch.rand(IMAGE_COUNT, 3, 2)
    boxes = torch.cat([corners, corners + 40], dim=-1)
    text = torch.rand(IMAGE_COUNT, CLASS_COUNT - 1).argsort()[:, :5] + 1  # class 0 is the blank
    return {
        "proposals": boxes + 8 + 2 * torch.randn_like(boxes),
        "frames": functional.one_hot(text, CLASS_COUNT)
        + 0.4 * torch.randn(IMAGE_COUNT, 5, CLASS_COUNT),
        "boxes": boxes,
        "labels": torch.randint(2, (IMAGE_COUNT, 3)),
        "text": text,
    }


class SignReader(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(4))
        self.text_head = torch.nn.Linear(CLASS_COUNT, CLASS_COUNT)
        self.map, self.ocr, self.cer = MeanAveragePrecision(), OCRAccuracy(), CharErrorRate()

    def forward(self, batch):
        boxes, labels = batch["proposals"] + self.shift, batch["labels"]
        preds = {"boxes": boxes, "labels": labels, "scores": torch.ones(labels.shape).to(boxes)}
        return preds, self.text_head(batch["frames"])

    def training_step(self, batch):
        preds, logits = self(batch)
        box_loss = functional.l1_loss(preds["boxes"], batch["boxes"])
        return box_loss + functional.cross_entropy(logits.mT, batch["text"])

    def validation_step(self, batch):
        preds, logits = self(batch)
        self.map.update(preds, batch)
        self.ocr.update(logits, batch["text"])
        self.cer.update(logits, batch["text"])
        self.log("cer", self.cer)  # Lightning computes and resets a metric with a single number

    def on_validation_epoch_end(self):
        # Every rank gets the result for all images, so `sync_dist` averages equal numbers.
        results = {"map": self.map.compute()["map"], "accuracy": self.ocr.compute()[0]}
        self.log_dict(results, sync_dist=True)
        self.map.reset()
        self.ocr.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.5)


def main(devices=1):
    lightning.seed_everything(0)
    data, model = make_signs(), SignReader()
    dataset = StackDataset(**data)
    loader = DataLoader(dataset, BATCH_SIZE)
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = ModelCheckpoint(directory, monitor="map", mode="max")
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=devices,
            max_epochs=6,
            callbacks=[checkpoint],
            logger=False,
            enable_progress_bar=False,
        )
        trainer.fit(model, loader, loader)
        (logged,) = trainer.validate(model, loader, ckpt_path="best")

    preds, logits = model(data)
    expected = {
        "map": am.mean_average_precision(preds, data)["map"].item(),
        "accuracy": am.ocr_accuracy(logits, data["text"])[0].item(),
        "cer": am.char_error_rate(logits, data["text"]).item(),
    }
    torch.testing.assert_close(logged, expected, rtol=0, atol=1e-6)
    assert logged["map"] == checkpoint.best_model_score.item() > 0.3
    assert 0 < logged["accuracy"] < 1


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
