# The samples behind docs/results.md.
search: doubly-charged
luminosity: 3000 /fb
objects: {b_tag: weighted}

defaults:
  energy: 14 TeV
  detector: doubly-charged
  filter: {jets: 6, b_jets: 3}

samples:
  four-tops:
    process: p p > t t~ t t~
    cross_section: 11.7 fb
    events: 20000
  ttv:
    process: [p p > t t~ w+, p p > t t~ w-, p p > t t~ z]
    cross_section: 1600 fb
    events: 100000
    batch: 60000
  tth:
    process: p p > t t~ h
    cross_section: 560 fb
    events: 120000
    batch: 80000
  ttvv:
    process: [p p > t t~ w+ w-, p p > t t~ w+ z, p p > t t~ w- z, p p > t t~ z z]
    cross_section: 18.9 fb
    events: 20000

  spp-300: &pair
    model: doubly-charged
    process: p p > s++ s--
    decays: [s++ > w+ t b~, s-- > w- t~ b]
    k_factor: 1.15
    events: 14000
    parameters: {MS: 300}
    signal: {scalars: pair, mass: 300}
  spp-400: {<<: *pair, events: 20000, batch: 14000, parameters: {MS: 400}, signal: {scalars: pair, mass: 400}}
  spp-500: {<<: *pair, parameters: {MS: 500}, signal: {scalars: pair, mass: 500}}
  spp-550: {<<: *pair, parameters: {MS: 550}, signal: {scalars: pair, mass: 550}}
  spp-600: {<<: *pair, parameters: {MS: 600}, signal: {scalars: pair, mass: 600}}
  spp-700: {<<: *pair, parameters: {MS: 700}, signal: {scalars: pair, mass: 700}}
  spp-800: {<<: *pair, parameters: {MS: 800}, signal: {scalars: pair, mass: 800}}
  spp-900: {<<: *pair, events: 4000, parameters: {MS: 900}, signal: {scalars: pair, mass: 900}}
  spp-1000: {<<: *pair, events: 4000, parameters: {MS: 1000}, signal: {scalars: pair, mass: 1000}}

  # A hypothesis of their own, so that no network trains on them. doubly_charged.py adds their yield to the pair's.
  mixed-500: &mixed
    <<: *pair
    process: [p p > s++ s-, p p > s-- s+]
    decays: [s++ > w+ t b~, s-- > w- t~ b, s+ > t b~, s- > t~ b]
    events: 3000
    parameters: {MS: 500}
    signal: {scalars: mixed, mass: 500}
  mixed-800: {<<: *mixed, parameters: {MS: 800}, signal: {scalars: mixed, mass: 800}}

  # A signal whose shower differs from the backgrounds': it has no multiple parton interactions.
  quiet-400:
    <<: *pair
    events: 7000
    parameters: {MS: 400}
    pythia: {"PartonLevel:MPI": "off"}
    signal: {scalars: quiet, mass: 400}

  # Left out by the paper: top pairs with a lepton from a b or c hadron. As a `signal` they enter no limit.
  ttbar:
    process: p p > t t~
    cross_section: 985 pb
    filter: {jets: 6, b_jets: 2}
    events: 20000
    signal: {scalars: none, mass: 700}
