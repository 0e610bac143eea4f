"""The three modules that a project's build files may name. What they do is in `archbuild.integrations`."""
