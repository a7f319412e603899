# The samples of arXiv:1906.02810. Raise `events` and run again to add to them.
search: ttbar-resonance
luminosity: 36.1 /fb
objects: {b_tag: rates}

defaults:
  energy: 13 TeV
  detector: ttbar-resonance
  seed: 2   # the network `pretrained` has seen events of seed 1
  model: sm-no_b_mass
  spin_correlations: true
  force: semileptonic

samples:
  # Each region takes its background from one sample, so that no top pair is counted twice.
  ttbar:
    process: [p p > t t~, p p > t t~ j]
    cross_section: 832 pb   # NNLO+NNLL, as the paper's cut flow implies
    regions: [resolved]
    events: 100000
  ttbar-high-pt:
    process: [p p > t t~, p p > t t~ j]
    run: {ptheavy: 200}     # at least one top above 200 GeV
    boosted: 300
    k_factor_from: ttbar
    regions: [boosted]
    events: 100000

  # The width WRHO, in GeV, also sets the coupling to the top.
  rho-1000-10: &rho
    model: rho-no_b_mass
    process: [p p > rho > t t~, p p > rho > t t~ j]   # matched as ttbar is, or a network could tell them by that
    events: 20000
    parameters: {MRHO: 1000, WRHO: 100}
    signal: {mass: 1000, width: 0.1}
  rho-1000-20: {<<: *rho, parameters: {MRHO: 1000, WRHO: 200}, signal: {mass: 1000, width: 0.2}}
  rho-1000-30: {<<: *rho, parameters: {MRHO: 1000, WRHO: 300}, signal: {mass: 1000, width: 0.3}}
  rho-1000-40: {<<: *rho, parameters: {MRHO: 1000, WRHO: 400}, signal: {mass: 1000, width: 0.4}}
  rho-5000-10: {<<: *rho, parameters: {MRHO: 5000, WRHO: 500}, signal: {mass: 5000, width: 0.1}, regions: [boosted]}
  rho-5000-20: {<<: *rho, parameters: {MRHO: 5000, WRHO: 1000}, signal: {mass: 5000, width: 0.2}, regions: [boosted]}
  rho-5000-30: {<<: *rho, parameters: {MRHO: 5000, WRHO: 1500}, signal: {mass: 5000, width: 0.3}, regions: [boosted]}
  rho-5000-40: {<<: *rho, parameters: {MRHO: 5000, WRHO: 2000}, signal: {mass: 5000, width: 0.4}, regions: [boosted]}
