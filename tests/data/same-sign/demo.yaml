# Pairs of doubly charged scalars of 400 GeV against four top quarks, at 14 TeV.
# The files are real MadGraph, Pythia and Delphes events, but few, and with one background only.
search: doubly-charged
luminosity: 3000 /fb

samples:
  four-tops:
    files: samples/four-tops.root
    cross_section: 11.7 fb
    filter_efficiency: 0.02745  # of the skim to same-sign leptons and three b-tags
  spp-400:
    files: samples/spp-400.root
    cross_section: 5.054 fb
    filter_efficiency: 0.02346
    signal: {mass: 400}

objects:
  b_tag: stored

networks:
  cnn-kinematics:
    file: networks/cnn-kinematics.onnx
