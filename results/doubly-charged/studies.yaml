# What each study adds to the campaign's card. Two keys are run.py's own: `without` drops the samples that match
# some patterns, and `hold_back` the last batch of some. The first network of a study is measure.py's reference.

main:
  without: [ttbar]
  networks:
    cnn-kinematics: &paper
      {train_on: &masses {scalars: pair, mass: [300, 400, 500, 550, 600, 700, 800]}, folds: 5, batch_size: 128, patience: 2}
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
    dense-kinematics: &dense {<<: *paper, batch_size: 256}
    cnn-charged-kinematics: *paper
    cnn: {<<: *paper, learning_rate: 0.002, epochs: 14}
    dense-four-momenta+pairs: *dense
    mpnn: {<<: *paper, learning_rate: 0.003, epochs: 30}

# The network that ships in the package. It never sees the demo's events.
shipped:
  without: [ttbar, mixed-*]
  hold_back: [four-tops, ttv, tth, spp-400]
  networks:
    pretrained: {<<: *sides, train_on: {}, folds: 1, patience: 4}
  limits: {methods: counting}

# The paper's CapsNet is 30 times as slow as its CNN, so it trains once, at one mass.
capsnet:
  without: [ttbar, mixed-*, "spp-[!4]*"]
  networks:
    cnn: {batch_size: 64, learning_rate: 0.002, patience: 2, epochs: 10}
    capsnet: {patience: 1, epochs: 3}
  limits: {methods: counting}

# Two b-tags among six jets.
loose:
  without: [ttbar, mixed-*]
  cuts: {b_jets: 2, other_jets: 2, jets: 6}
  networks:
    sides: *sides
  limits: {methods: counting}

# What each kind of information adds, to a dense network that is small enough to train often.
causes:
  search: variants.py:Variants
  without: [ttbar, mixed-*, spp-900, spp-1000]
  networks:
    kinematics: &small
      {architecture: dense, feature_layers: [256, 256], batch_size: 128, learning_rate: 0.001, patience: 2, folds: 5}
    kinematics+jets: {<<: *small, features: kinematics+jets}
    kinematics+tracks: {<<: *small, features: kinematics+tracks}
    kinematics+jets+tracks: {<<: *small, features: kinematics+jets+tracks}
    only-400: {<<: *small, train_on: {mass: 400}}
    three-folds: {<<: *small, folds: 3}
  limits: {methods: counting}
