site_name: archbuild
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "!.github"
hooks: [docs/site_files.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
extra_css: [docs/site.css]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Tutorial: docs/first-project.md
  - Troubleshooting: docs/troubleshooting.md
  - Guides:
      - Check a wheel: docs/wheels.md
      - Port a project: docs/migrating.md
      - Recipes: docs/recipes.md
      - Find what a file needs: docs/checking.md
      - Build faster: docs/tuning.md
      - Set up a build: docs/building.md
      - CMake: docs/cmake.md
      - setuptools and torch: docs/setuptools.md
      - The daily loop: docs/daily.md
      - AMD and clang: docs/amd.md
      - Mojo: docs/mojo.md
      - Windows: docs/windows.md
  - Reference:
      - docs/configuration.md
      - docs/commands.md
      - docs/diagnostics.md
      - docs/features.md
      - GPUs: docs/gpus.md
      - docs/glossary.md
      - docs/benchmarks.md
      - CHANGELOG.md
  - How it works:
      - How images are chosen: docs/compatibility.md
      - docs/proof.md
      - Other tools: docs/comparison.md
      - docs/contributing.md
