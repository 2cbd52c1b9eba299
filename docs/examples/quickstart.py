"""Evaluate two boxes and two texts with NumPy."""

import numpy as np

import arraymetrics as am

preds = [
    {
        "boxes": np.array([[10.0, 10, 110, 110], [200, 40, 250, 100]]),
        "scores": np.array([0.9, 0.6]),
        "labels": np.array([0, 1]),
    }
]
target = [
    {"boxes": np.array([[10, 10, 110, 110], [200, 40, 260, 110]]), "labels": np.array([0, 1])}
]
result = am.mean_average_precision(preds, target)
print(f"mAP {result['map']:.3f}   AP50 {result['map_50']:.3f}   AR100 {result['mar_100']:.3f}")

# Class 0 is the CTC blank, so these two best paths decode to "cat" and "act".
alphabet = am.Alphabet("act")
logits = np.eye(4)[[[2, 2, 1, 0, 3], [1, 0, 2, 3, 3]]]
accuracy, ranks = am.ocr_accuracy(logits, ["cat", "tact"], alphabet=alphabet)
error_rate = am.char_error_rate(logits, ["cat", "tact"], alphabet=alphabet)
print(f"OCR accuracy {accuracy:.3f}   CER {error_rate:.3f}")
