# What each study adds to the campaign's card. `without` drops the samples that match some patterns.
# The first network of a study is the reference of its ratios. Each fold has a seed of its own.

main: &study
  without: [quiet-*]
  seed: 7   # so that the demo, which is one fold's test events, splits anew under the usual seed
  limits: {methods: counting}
  networks:
    cnn-kinematics: &paper
      train_on: &masses {scalars: pair, mass: [300, 400, 500, 550, 600, 700, 800]}
      folds: 5
      learning_rate: 0.0005
      patience: 2
    dense-kinematics: {<<: *paper, feature_layers: [256, 256], batch_size: 128, learning_rate: 0.001}
    sides: &sides
      architecture: sides.py:Sides
      inputs: [objects, features]
      features: tracks
      standardise: false
      condition: mass
      train_on: *masses
      folds: 5
      batch_size: 128
      learning_rate: 0.003
      weight_decay: 0
      patience: 3

charged:
  <<: *study
  networks:
    cnn-charged-kinematics: {<<: *paper, epochs: 7}

# The networks of the paper's appendix, trained as there on 400 GeV alone.
appendix:
  <<: *study
  without: &others [quiet-*, ttbar, mixed-*, "spp-[!4]*"]
  networks:
    cnn-kinematics: {folds: 5, learning_rate: 0.0005, patience: 2}
    dense-kinematics: {folds: 5, batch_size: 256, learning_rate: 0.0001, patience: 2}
    cnn: {folds: 5, learning_rate: 0.002, patience: 3, epochs: 30}
    dense-four-momenta+pairs: {folds: 5, batch_size: 256, learning_rate: 0.0001, patience: 2}
    mpnn: {folds: 5, batch_size: 128, learning_rate: 0.003, patience: 3, epochs: 25}

capsnet:
  <<: *study
  without: *others
  networks:
    capsnet: {width: 64, batch_size: 64, learning_rate: 0.0005, patience: 1, epochs: 5}

# What each kind of information adds, and more events, to a dense network that is small enough to train often.
causes:
  <<: *study
  search: variants.py:Variants
  without: [quiet-*, ttbar, mixed-*, spp-900, spp-1000]
  networks:
    kinematics: &small
      {architecture: dense, feature_layers: [256, 256], batch_size: 128, learning_rate: 0.001, patience: 2, folds: 5}
    kinematics+jets: {<<: *small, features: kinematics+jets}
    kinematics+tracks: {<<: *small, features: kinematics+tracks}
    kinematics+jets+tracks: {<<: *small, features: kinematics+jets+tracks}
    a-quarter: {<<: *small, features: kinematics+jets+tracks, training_share: 25%}
    only-400: {<<: *small, train_on: {mass: 400}}

# The same at 400 GeV, with a signal whose shower differs from the backgrounds'.
quiet:
  <<: *study
  without: [ttbar, mixed-*, spp-*]
  samples: {quiet-400: {signal: {scalars: pair, mass: 400}}}
  networks:
    kinematics: *small
    cnn: {learning_rate: 0.002, patience: 2, epochs: 8}

# Two b-tags among six jets.
loose:
  <<: *study
  without: [quiet-*, mixed-*]
  cuts: {b_jets: 2, other_jets: 2, jets: 6}
  networks:
    sides: *sides

# Whether the images gain with more events.
fewer:
  <<: *study
  without: *others
  networks:
    cnn: {folds: 5, learning_rate: 0.002, patience: 3, epochs: 30, training_share: 33%}
