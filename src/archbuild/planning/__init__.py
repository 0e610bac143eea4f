"""The rules that choose images, as pure functions: nothing here reads a file or the environment, or starts a process.

A target *lists* its GPU, and *reaches* the others that its SASS runs on; both kinds are *wanted*. Among a file's
images, each GPU *picks* one, and is *served* when that one provides what the file needs.
"""
