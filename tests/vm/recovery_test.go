package vm

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/command/node"
	"github.com/holdfast-edge/holdfast/persist"
	"github.com/holdfast-edge/holdfast/pkg/config"
	"github.com/holdfast-edge/holdfast/pkg/status"
)

// checkRecovery waits for the node to converge, and returns the number of the config that it is on.
// That must be one that the ledger allows, and the same in the store, the status and the kernel.
func checkRecovery(m *machine, configs ledger) (number int, err error) {
	text, err := ask(m, "holdfast status --wait 2m --json")
	if err != nil {
		return 0, err
	}
	var now status.Node
	if err := json.Unmarshal([]byte(text), &now); err != nil {
		return 0, err
	}
	if !now.Converged || len(now.Ports) != 1 {
		return 0, fmt.Errorf("the node has not converged on a numbered config:\n%s", text)
	}
	if number, err = strconv.Atoi(strings.TrimPrefix(now.Ports[0].Name, "wan-")); err != nil {
		return 0, err
	}
	if err := errors.Join(checkStore(m, number), checkStatus(now, number), checkKernel(m, now, number)); err != nil {
		return number, fmt.Errorf("config %d is not whole: %w", number, err)
	}
	if number < configs.acknowledged || number > configs.sent {
		return number, fmt.Errorf("the node is on config %d, but %d was acknowledged and %d sent", number, configs.acknowledged, configs.sent)
	}
	return number, nil
}

// ask returns the standard output of a command that must succeed.
func ask(m *machine, command string) (string, error) {
	output, err := m.run(command + " 2>/tmp/stderr || { cat /tmp/stderr; exit 1; }")
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return output, nil
}

func checkStore(m *machine, number int) error {
	text, err := ask(m, "holdfast backup -")
	if err != nil {
		return err
	}
	stored, err := persist.DecodeBackup[node.Backup](strings.NewReader(text))
	if err != nil {
		return err
	}
	sent, err := config.Read("numbered", strings.NewReader(numbered(numberedTemplate, number)))
	if err != nil {
		return err
	}
	return sameSet("the store", objectsOf(stored.Config), objectsOf(sent.Config))
}

func objectsOf(c config.Config) []string {
	return slices.Concat(asJSON(c.Ports), asJSON(c.Networks), asJSON(c.Apps))
}

func asJSON[T config.Port | config.Network | config.App](objects []T) (texts []string) {
	for _, object := range objects {
		text, _ := json.Marshal(object)
		texts = append(texts, string(text))
	}
	return texts
}

func checkStatus(now status.Node, number int) error {
	have := slices.Clone(now.Warnings) // A power cut is no damage.
	for _, object := range now.Objects() {
		have = append(have, object.Name)
	}
	return sameSet("the status", have, strings.Fields(numbered("wan-NUMBER kept-NUMBER replaced-NUMBER web-NUMBER sensor-NUMBER", number)))
}

// numberedAddress matches the addresses of any numbered config.
var numberedAddress = regexp.MustCompile(`\b(10\.[12]|198\.18)\.\d+\.\d+`)

func checkKernel(m *machine, now status.Node, number int) error {
	shows := func(command, addresses string) error {
		text, err := ask(m, command)
		if err != nil {
			return err
		}
		wanted := strings.Fields(numbered(addresses, number))
		// Which other addresses of this config the kernel has is the product's own business.
		found := slices.DeleteFunc(numberedAddress.FindAllString(text, -1), func(address string) bool {
			return !slices.Contains(wanted, address) && strings.Split(address, ".")[2] == numbered("BYTE", number)
		})
		return sameSet(command, found, wanted)
	}
	err := errors.Join(
		shows("ip -4 -brief address", "198.18.BYTE.10 10.1.BYTE.1 10.2.BYTE.1"),
		shows("ip route show default", "198.18.BYTE.1"),
		shows("nft list ruleset", "198.18.BYTE.10 10.1.BYTE.10 10.2.BYTE.0"))
	subnets := map[string]string{numbered("web-NUMBER", number): "10.1.BYTE", numbered("sensor-NUMBER", number): "10.2.BYTE"}
	for _, app := range now.Apps {
		inside, subnet := "nsenter --net="+quote(app.Netns), subnets[app.Name]
		// The answer takes the app's link, its bridge and its ACL.
		_, pingErr := ask(m, inside+numbered(" ping -n -c 1 -w 60 "+subnet+".1", number))
		err = errors.Join(err, pingErr, shows(inside+" ip -4 -brief address", subnet+".10"))
	}
	return err
}

func sameSet(where string, have, want []string) error {
	have, want = slices.Compact(slices.Sorted(slices.Values(have))), slices.Sorted(slices.Values(want))
	if !slices.Equal(have, want) {
		return fmt.Errorf("%s has %v, not %v", where, have, want)
	}
	return nil
}
