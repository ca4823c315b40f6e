"""Sphinx's settings. ``make docs`` builds the site, through build.py."""

import ndtensor

project = "ndtensor"
release = ndtensor.__version__

extensions = ["myst_parser"]
myst_heading_anchors = 4  # GitHub's anchors
smartquotes = False

add_module_names = False
toc_object_entries = False  # the reference has its own rows of links
add_function_parentheses = False

html_theme = "furo"
html_title = f"ndtensor {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_domain_indices = False
html_use_index = False
