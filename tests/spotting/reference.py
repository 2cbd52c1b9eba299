"""A reference implementation of ICDAR's rules with shapely, and random datasets to compare on."""

import re

import numpy as np
import shapely

PUNCTUATION = "!?.:,*\"()·[]/'"
TEXTS = ["stop", "Stop", "stop!", "(stop)", "((stop", "stop's", "-stop-", "!-stop", "st op", "s-p"]
TEXTS += ["st", "st0p", "###", "", "!", "ΣΤΟΠ", "στοπ", "stop'S", " stop", "shop"]
CHARACTERS = "".join(sorted(set("".join(TEXTS))))


def compute_scores(preds, target, word_spotting=False):
    """Compute the result of `text_spotting` for lists of images."""
    result = {}
    for task in ("", "e2e_"):
        is_end_to_end = task == "e2e_"
        counts = [
            _count_matches(*image, is_end_to_end, word_spotting and is_end_to_end)
            for image in zip(preds, target, strict=True)
        ]
        pred_count, target_count, match_count = np.sum(counts, axis=0)
        precision, recall = match_count / max(pred_count, 1), match_count / max(target_count, 1)
        hmean = 2 * precision * recall / (precision + recall) if match_count else 0
        result |= {f"{task}precision": precision, f"{task}recall": recall, f"{task}hmean": hmean}
    return result


def _count_matches(preds, target, is_end_to_end, word_spotting):
    """Count the evaluated predictions, the evaluated targets and the matches of one image."""
    words, ignored_regions = _split_targets(target, word_spotting)
    scores = preds.get("scores", np.zeros(len(preds["texts"])))
    unmatched = []
    for index in np.argsort(-scores, kind="stable"):
        polygon = shapely.Polygon(preds["polygons"][index])
        if not any(_exceeds_half(polygon & region, polygon) for region in ignored_regions):
            unmatched.append((polygon, preds["texts"][index].upper()))

    pred_count, match_count = len(unmatched), 0
    for target_polygon, target_text in words:
        accepted_texts = [target_text] if word_spotting else _list_accepted_texts(target_text)
        for index, (polygon, text) in enumerate(unmatched):
            if _exceeds_half(polygon & target_polygon, polygon | target_polygon):
                del unmatched[index]
                match_count += not is_end_to_end or text in accepted_texts
                break
    return pred_count, len(words), match_count


def _split_targets(target, word_spotting):
    """Return the evaluated words as (polygon, uppercase text), and the ignored polygons."""
    words, ignored_regions = [], []
    rows = zip(target["polygons"], target["texts"], target["ignore"], strict=True)
    for vertices, text, is_ignored in rows:
        is_ignored = is_ignored or text == "###"
        if word_spotting:
            text = re.sub("'[sS]$", "", text).strip("-").strip(PUNCTUATION + " ")
            is_ignored = is_ignored or not re.fullmatch("[-a-zA-ZΆ-Ͽ]{3,}", text)
        if is_ignored:
            ignored_regions.append(shapely.Polygon(vertices))
        else:
            words.append((shapely.Polygon(vertices), text.upper()))
    return words, ignored_regions


def _exceeds_half(numerator, denominator):
    return numerator.area > denominator.area * (0.5 + 1e-9)


def _list_accepted_texts(text):
    """List `text` with and without one punctuation mark at each end."""
    variants = [text, text[1:]] if text and text[0] in PUNCTUATION else [text]
    return variants + [variant[:-1] for variant in variants if variant[-1:] in [*PUNCTUATION]]


def make_dataset(seed, image_count=6, with_scores=False):
    """Make slanted words on a coarse grid, so that they compete and many IoUs are exactly 0.5."""
    rng = np.random.default_rng(seed)

    def make_image(word_count):
        origins = rng.integers(0, [3, 9], (word_count, 1, 2)) * [1, 3]
        sizes = rng.integers([2, 2], [5, 4], (word_count, 1, 2))
        rectangles = origins + sizes * [[0, 0], [1, 0], [1, 1], [0, 1]]
        # 40% of the words get the first text, so that many matches have the correct one.
        text_indices = rng.integers(0, len(TEXTS), word_count)
        texts = [TEXTS[index if rng.random() < 0.6 else 0] for index in text_indices]
        return {"polygons": rectangles @ [[11.0, 3], [-2, 7]], "texts": texts}

    preds = [make_image(count) for count in rng.integers(0, 25, image_count)]
    target = [make_image(count) for count in rng.integers(0, 25, image_count)]
    preds[1], target[2] = make_image(0), make_image(0)
    for image in target:
        image["ignore"] = rng.random(len(image["texts"])) < 0.05
    if with_scores:
        for image in preds:
            image["scores"] = rng.integers(0, 8, len(image["texts"])) / 8
    return preds, target
