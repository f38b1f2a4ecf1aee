# For a GPU.
name: Qwen/Qwen2.5-Coder-1.5B-Instruct
