# Röntgen-Thorax auf Deutsch: ein Beispiel, von einem Sprachmodell geschrieben.
version: 1
name: thorax-de
findings:
  - name: Pneumothorax
    question: Liegt ein Pneumothorax vor?
    attributes: [Seite]
    phrase: Pneumothorax {Seite}
  - name: Pleuraerguss
    synonyms: [Erguss, Ergüsse, Pleuraergüsse]
    phrase: '{Größe} Pleuraerguss {Seite}'
  - name: Infiltrat
    synonyms: ['/Infiltrat\w+/', Pneumonie]
    attributes: [Seite]
    phrase: Infiltrat {Seite}
  - name: Kardiomegalie
    outline:
      subjects: [Herz, Herzschatten]
      abnormal: [vergrößert, verbreitert]
      normal: [normal groß]
    attributes: []
    denial: Herz normal groß.
attributes:
  Seite:
    links: [links, linksseitig, linksseitiger]
    rechts: [rechts, rechtsseitig, rechtsseitiger]
    beidseits: [beidseits, beidseitig]
  Größe:
    klein: [kleiner, geringer]
    groß: [großer, ausgedehnter]
combinations:
  Seite: {beidseits: [links, rechts]}
separators: [und, mit]
denials:
  before: [kein, keine, keinen, ohne, nicht]
  after: [ausgeschlossen, nicht nachweisbar]
  lookalikes: [nicht ausgeschlossen, nicht auszuschließen]
hedges:
  before: [Verdacht auf, V.a.]
  after: [nicht ausgeschlossen, nicht auszuschließen]
terminators: [aber, jedoch]
normal_statements:
  - phrases: [Lunge frei, Lungen unauffällig]
    rules_out: [Infiltrat]
comparisons: [unverändert, Voraufnahme]
rewrites:
  - phrases: [unverändert, im Vergleich zur Voraufnahme]
unsupported: [empfohlen, telefonisch]
