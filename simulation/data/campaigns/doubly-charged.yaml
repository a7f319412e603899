# The samples of arXiv:2304.09195. Raise `events` and run again to add to them.
search: doubly-charged
luminosity: 3000 /fb
objects: {b_tag: weighted}

defaults:
  energy: 14 TeV
  detector: doubly-charged
  seed: 2   # the network `pretrained` has seen events of seed 1
  filter: {jets: 6, b_jets: 3}

samples:
  # Leading order, normalised to the paper's cross sections.
  four-tops:
    process: p p > t t~ t t~
    cross_section: 11.7 fb
    events: 20000
  ttv:
    process: [p p > t t~ w+, p p > t t~ w-, p p > t t~ z]
    cross_section: 1600 fb
    events: 100000
  tth:
    process: p p > t t~ h
    cross_section: 560 fb
    events: 60000
  ttvv:
    process: [p p > t t~ w+ w-, p p > t t~ w+ z, p p > t t~ w- z, p p > t t~ z z]
    cross_section: 18.9 fb
    events: 10000

  # S++ S--. The parameter tR, 1 by default, is the share of right-handed tops in S+ -> t b~.
  spp-300: &pair
    model: doubly-charged
    process: p p > s++ s--
    decays: [s++ > w+ t b~, s-- > w- t~ b]
    k_factor: 1.15
    events: 10000
    parameters: {MS: 300}
    signal: {mass: 300}
  spp-400: {<<: *pair, parameters: {MS: 400}, signal: {mass: 400}}
  spp-500: {<<: *pair, parameters: {MS: 500}, signal: {mass: 500}}
  spp-600: {<<: *pair, parameters: {MS: 600}, signal: {mass: 600}}
  spp-700: {<<: *pair, parameters: {MS: 700}, signal: {mass: 700}}
  spp-800: {<<: *pair, parameters: {MS: 800}, signal: {mass: 800}}
  spp-900: {<<: *pair, parameters: {MS: 900}, signal: {mass: 900}}
  spp-1000: {<<: *pair, parameters: {MS: 1000}, signal: {mass: 1000}}

  # S++ S- and S-- S+, which add to the pair of the same mass. Remove them for pair production alone.
  mixed-300: &mixed
    <<: *pair
    process: [p p > s++ s-, p p > s-- s+]
    decays: [s++ > w+ t b~, s-- > w- t~ b, s+ > t b~, s- > t~ b]
    events: 5000
  mixed-400: {<<: *mixed, parameters: {MS: 400}, signal: {mass: 400}}
  mixed-500: {<<: *mixed, parameters: {MS: 500}, signal: {mass: 500}}
  mixed-600: {<<: *mixed, parameters: {MS: 600}, signal: {mass: 600}}
  mixed-700: {<<: *mixed, parameters: {MS: 700}, signal: {mass: 700}}
  mixed-800: {<<: *mixed, parameters: {MS: 800}, signal: {mass: 800}}
  mixed-900: {<<: *mixed, parameters: {MS: 900}, signal: {mass: 900}}
  mixed-1000: {<<: *mixed, parameters: {MS: 1000}, signal: {mass: 1000}}
