# An overlay: skills from .agents/skills, .claude/skills and the Seamline home, and the tool that loads them.
plugins:
  - {id: skills, name: skills-folders}
  - name: tool-skill
