# For a GPU.
name: Qwen/Qwen3-4B-Instruct-2507
