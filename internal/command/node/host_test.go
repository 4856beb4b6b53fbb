package node

import (
	"fmt"
	"testing"
)

func TestSCTPListenersHaveEachOfTheirAddresses(t *testing.T) {
	const table = ` ENDPT     SOCK   STY SST HBKT LPORT   UID INODE LADDRS
0000000021b1e1c4 000000008d9a35c1 2   10  25   2905      0 14027 0.0.0.0 
00000000a6c4c0de 00000000e3b0c442 2   7   12   40000     0 14031 192.0.2.10 
0000000098fc1c14 000000009afbf4c8 0   10  12   38412     0 14033 192.0.2.10 2001:0db8:0000:0000:0000:0000:0000:0010 
`
	if got, want := fmt.Sprint(sctpListeners(table)), "[0.0.0.0:2905 192.0.2.10:38412 [2001:db8::10]:38412]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
