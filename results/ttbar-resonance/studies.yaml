# What each study adds to the campaign's card. The first network of a study is the reference of its ratios.
# Each fold has a seed of its own.

main: &main
  seed: 7   # so that the demo, which is one fold's test events, splits anew under the usual seed
  limits: &quantiles {methods: binned, binning: quantiles, baseline: none}
  networks: &networks
    low-level: &paper {one_per: mass, folds: 5, learning_rate: 0.001, patience: 5}
    all: *paper
    extended: &extended
      <<: *paper
      region: boosted
      features: extended
      feature_layers: [128, 128]
      batch_size: 128
      learning_rate: 0.003
      weight_decay: 0.005

# The same scores in the paper's equal bins, and in the unbinned fit.
paper-bins:
  <<: *main
  folder: main
  limits: {methods: [binned, unbinned], baseline: none}

mass-alone:
  <<: *main
  limits: {<<: *quantiles, baseline: m_tt}
  networks: none

planing:
  <<: *main
  networks:
    window: {<<: *paper, planing: {<<: &mtt {variable: m_tt, low: 500, high: 3000, bin_width: 20}, flatten: false}}
    planed: {<<: *paper, planing: *mtt}

# How the limit falls with the number of training events, and which inputs lower it.
causes:
  <<: *main
  without: [rho-5000-*]
  networks:
    low-level: &boosted {<<: *paper, region: boosted}
    low-level-25: {<<: *boosted, training_share: 25%}
    low-level-50: {<<: *boosted, training_share: 50%}
    extended-25: {<<: *extended, training_share: 25%}
    extended-50: {<<: *extended, training_share: 50%}
    low-level-inputs: {<<: *extended, features: low-level}
    without-radiation:
      <<: *extended
      features: [lepton_pt, met, jet_pt, jet_b, top_pt, m_tt, top_mass, tau21, tau32, cos_theta_top, pair_rapidity,
                 rapidity_gap, m_lepton_jet, leptonic_top_mass, leptonic_top_pt, lepton_share, visible_share,
                 tagged_share, hardest_share]
