# The events behind the demo. make_demo.py says how they become its files.
search: doubly-charged
luminosity: 3000 /fb
objects: {b_tag: weighted}

defaults:
  energy: 14 TeV
  detector: doubly-charged
  filter: {jets: 6, b_jets: 3}   # two same-sign leptons of either charge, from any decay

samples:
  four-tops:
    process: p p > t t~ t t~
    cross_section: 11.7 fb
    events: 12500
  spp-400:
    model: doubly-charged
    process: p p > s++ s--
    decays: [s++ > w+ t b~, s-- > w- t~ b]
    parameters: {MS: 400}
    k_factor: 1.15
    signal: {mass: 400}
    events: 15000
