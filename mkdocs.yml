site_name: Opsmith
site_description: Write tensor operators as Python loops or NumPy, and get an expert's speed.
site_dir: build/site
use_directory_urls: false
hooks: [tools/site_pages.py]
validation:
  anchors: warn
  omitted_files: warn

theme:
  name: material
  font: false # The site loads nothing from the network.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

plugins:
  - search:
      separator: '[\s\-.,()=]+'

markdown_extensions:
  - md_in_html
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-operator.md
      - tutorials/numpy.md
      - tutorials/pytorch.md
      - tutorials/gpu-kernel.md
      - tutorials/cpp.md
      - tutorials/profiling.md
  - Writing operators:
      - language.md
      - numpy.md
      - products.md
      - ordering.md
      - gradients.md
      - gpu.md
      - cpp.md
      - aclnn.md
  - Using operators:
      - calling.md
      - library.md
      - frameworks.md
      - graphs.md
      - streams.md
      - packages.md
      - export.md
  - Speed:
      - performance.md
      - choosing.md
      - slow-operators.md
      - profiler.md
      - profile-files.md
      - simulator.md
  - API reference:
      - reference/opsmith.md
      - reference/opsmith.library.md
      - reference/opsmith.testing.md
      - reference/opsmith.simd.md
      - reference/opsmith.ops.md
      - reference/opsmith.aclnn.md
      - reference/opsmith.mstx.md
      - reference/opsmith.torch.md
      - reference/opsmith.jax.md
      - reference/opsmith.mindspore.md
      - reference/opsmith.distributed.md
  - Contributing:
      - architecture.md
      - development.md
