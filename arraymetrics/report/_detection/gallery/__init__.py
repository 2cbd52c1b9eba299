"""Draw the objects of a detection report on their images, for the HTML page and for `plot_image`.

To show objects on the page, put an `ObjectList` among the parts of a section. To lead from a table
to objects, give the table the links that `Gallery.add_link` returns.
"""
