search: di_higgs.py:DiHiggs
luminosity: 139 /fb
defaults: {energy: 13 TeV, detector: stock/delphes_card_CMS.tcl}
samples:
  ttbar:
    process: p p > t t~, t > b l+ vl, t~ > b~ l- vl~
    cross_section: 832 pb
    branching_fraction: 0.0455  # both W bosons to e or μ
    events: 8000
  x-500:
    model: heavy-scalar
    process: g g > x, (x > h h, h > b b~, h > l+ vl l- vl~ / z)
    parameters: {MX: 500}
    cross_section: 1 pb         # of X → hh; the limit is on this
    branching_fraction: 0.0113  # hh → bbWW, and both W bosons to e or μ
    events: 3000
    signal: {mass: 500}
