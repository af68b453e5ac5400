# An overlay: adds the tool lsp, with language servers for common languages. Install the servers that you need.
plugins:
  - id: lsp
    name: lsp-stdio
    config:
      servers:
        python:
          command: [ty, server]
          languages: {python: ["*.py", "*.pyi"]}
          restart_on: [pyproject.toml, ty.toml, ".venv/lib/*/site-packages"]
          install: pip install ty
        typescript:
          command: [typescript-language-server, --stdio]
          languages:
            typescript: ["*.ts", "*.mts", "*.cts"]
            typescriptreact: ["*.tsx"]
            javascript: ["*.js", "*.mjs", "*.cjs"]
            javascriptreact: ["*.jsx"]
          restart_on: ["**/[jt]sconfig*.json", "**/package.json", node_modules]
          install: npm install -g typescript-language-server typescript@5
        go:
          command: [gopls]
          languages: {go: ["*.go"]}
          restart_on: ["**/go.mod", go.work]
          install: go install golang.org/x/tools/gopls@latest
        c:
          command: [clangd]
          languages: {c: ["*.c", "*.h"], cpp: ["*.cc", "*.cpp", "*.cxx", "*.hh", "*.hpp"]}
          restart_on: [compile_commands.json, build/compile_commands.json, compile_flags.txt, .clangd]
          install: apt install clangd
  - name: tool-lsp
