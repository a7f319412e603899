# The samples behind docs/results.md.
search: ttbar-resonance
luminosity: 36.1 /fb
objects: {b_tag: rates}

defaults:
  energy: 13 TeV
  detector: ttbar-resonance
  model: rho-no_b_mass
  process: [p p > rho > t t~, p p > rho > t t~ j]
  run: {xqcut: 60}
  spin_correlations: true
  force: semileptonic
  boosted: 300
  batch: 85000

samples:
  # Two slices: both tops under 250 GeV, and the rest. The K-factor brings their sum to 832 pb.
  ttbar-soft: &ttbar
    model: sm-no_b_mass
    process: [p p > t t~, p p > t t~ j]
    k_factor: 1.56
    run: {xqcut: 60, pt_max_pdg: "{6: 250}"}
    boosted: null
    regions: [resolved]
    events: 15000
  ttbar-hard: {<<: *ttbar, run: {xqcut: 60, ptheavy: 250}, boosted: 300, regions: null, events: 170000}

  rho-1000-10: {parameters: {MRHO: 1000, WRHO: 100}, signal: {mass: 1000, width: 0.1}, events: 30000}
  rho-1000-20: {parameters: {MRHO: 1000, WRHO: 200}, signal: {mass: 1000, width: 0.2}, events: 8000}
  rho-1000-30: {parameters: {MRHO: 1000, WRHO: 300}, signal: {mass: 1000, width: 0.3}, events: 8000}
  rho-1000-40: {parameters: {MRHO: 1000, WRHO: 400}, signal: {mass: 1000, width: 0.4}, events: 50000}
  rho-5000-10: {parameters: {MRHO: 5000, WRHO: 500}, signal: {mass: 5000, width: 0.1}, regions: [boosted], events: 6000}
  rho-5000-40: {parameters: {MRHO: 5000, WRHO: 2000}, signal: {mass: 5000, width: 0.4}, regions: [boosted], events: 20000}
