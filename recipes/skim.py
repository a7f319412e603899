"""Copy some events and branches of Delphes files with ROOT, and print the share of Σw that passes the cut.

Run it with the Python of a ROOT installation that has Delphes.
"""

import argparse
from pathlib import Path

import ROOT

NEEDED = """
Event.Weight MissingET.MET MissingET.Phi Jet.PT Jet.Eta Jet.Phi Jet.Mass Jet.BTag Jet.Flavor
Electron.PT Electron.Eta Electron.Phi Electron.Charge Electron.IsolationVar
Muon.PT Muon.Eta Muon.Phi Muon.Charge Muon.IsolationVar Photon.PT Photon.Eta Photon.Phi
"""
FLOW = """
EFlowTrack.PT EFlowTrack.Eta EFlowTrack.Phi EFlowTrack.PID EFlowPhoton.ET EFlowPhoton.Eta EFlowPhoton.Phi
EFlowNeutralHadron.ET EFlowNeutralHadron.Eta EFlowNeutralHadron.Phi
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--flow", action="store_true", help="keep particle flow")
    parser.add_argument("--also", default="", help="more branches to keep, with * for any text")
    parser.add_argument("--cut", default="", help="a TTree::Draw selection")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--events", type=int, default=10**9, help="how many to read")
    parser.add_argument("--among", help="a file that lists the only entries to write")
    parser.add_argument("--most", type=int, help="how many of the passing events to write")
    parser.add_argument("--compression", type=int, default=101, help="ROOT's code: 100 × algorithm + level")
    parser.add_argument("--cluster", type=int, default=100, help="events in each basket")
    parser.add_argument("--autosave", action="store_true", help="leave the last baskets in the tree's header")
    options = parser.parse_args()

    ROOT.gSystem.Load("libDelphes")
    chain = ROOT.TChain("Delphes")
    for source in options.sources:
        chain.Add(source)
    events = min(options.events, chain.GetEntries() - options.first)
    chain.Draw(">>kept", options.cut, "goff", events, options.first)
    kept = ROOT.gDirectory.Get("kept")
    entries = [kept.GetEntry(i) for i in range(kept.GetN())]
    chain.SetEstimate(events + 1)
    chain.Draw("Event.Weight", "", "goff", events, options.first)
    weights = [chain.GetV1()[i] for i in range(events)]
    print(sum(weights[entry - options.first] for entry in entries) / sum(weights))

    if options.among:
        entries = sorted(set(entries) & set(map(int, Path(options.among).read_text().split())))
    chain.SetBranchStatus("*", False)
    for branch in (NEEDED + FLOW * options.flow + options.also).split():
        if "*" in branch or chain.GetBranch(branch):
            chain.SetBranchStatus(branch, True)
    file = ROOT.TFile(options.target, "RECREATE", "", options.compression)
    tree = chain.CloneTree(0)
    tree.SetAutoFlush(options.cluster)
    for entry in entries[: options.most]:
        chain.GetEntry(entry)
        tree.Fill()
    if options.autosave:
        tree.AutoSave("SaveSelf")
    else:
        tree.Write()
    file.Close()


if __name__ == "__main__":
    main()
