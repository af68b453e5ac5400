# An overlay: finds skills in .agents/skills, .claude/skills and the Seamline home, and adds a tool to load them.
plugins:
  - {id: skills, name: skills-folders}
  - name: tool-skill
