from references import ROOT, generate

for path, text in generate().items():
    (ROOT / path).write_text(text)
