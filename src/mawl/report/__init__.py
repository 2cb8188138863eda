"""Views of runs and their results: terminal, HTML, Markdown, JUnit, JSON and Mermaid."""
