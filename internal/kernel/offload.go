package kernel

import "github.com/safchain/ethtool"

// SetChecksumOffload says whether a veth in the calling thread's namespace may send frames whose
// checksums are yet to be made. Segmentation offload goes with that.
func SetChecksumOffload(link string, on bool) error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	return tool.Change(link, map[string]bool{"tx-checksum-ip-generic": on, "tx-checksum-sctp": on})
}
