"""Array operations that the array API standard lacks. Nothing here depends on a metric.

Each operation has a portable implementation, and may have a faster one for a particular library.
These terms are used throughout:

- `like` is a reference array that determines the library and device of a result.
- `xp` is the array API namespace of a library.
- *Fixed shapes* means JAX, where no shape may depend on array values. Rows are then padded and
  masked instead of dropped. All other libraries are *eager*.
- A *segment* is a group of consecutive rows.
- A *cell* is one element of a temporary array.

On an accelerator, a kernel launch costs far more than a row, and a host synchronization more still.
So some steps differ by platform:

- Matching has a row for each pair on a CPU. On an accelerator it has a row for each pair and lane,
  which takes fewer rounds.
- On a CPU, NumPy packs sort keys into one integer, and JAX uses a radix sort, since XLA's own sort
  makes a call for each comparison. An accelerator sorts by one key at a time.
- Precision-recall curves are computed for one area range at a time on a CPU, unless the input is
  small, and for four at a time on an accelerator.
- An edit distance takes as many steps as the texts need on a CPU, and as many as their padded width
  needs on an accelerator.
- Equal words are found by hashing on a CPU, and by sorting with prefix doubling on an accelerator.
"""
