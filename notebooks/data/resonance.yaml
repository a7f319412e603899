# A 1 TeV resonance of 40% width against top pairs, both at leading order. The events are few, and have no particle flow.
search: ttbar-resonance
regions: [resolved]
luminosity: 36.1 /fb
samples:
  ttbar:
    files: ttbar.root
    cross_section: 832000 fb
    branching_fraction: 0.2922
    filter_efficiency: 0.5553
  rho:
    files: rho.root
    cross_section: 53.173 fb
    branching_fraction: 0.2922
    filter_efficiency: 0.5168
    signal: {mass: 1000, width: 0.4}
networks:
  low-level: {feature_layers: [64, 64], epochs: 30, folds: 3}
