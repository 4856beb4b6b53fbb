package kernel

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// genericHeader is a generic netlink header. The netlink library's own header is two bytes short, and sends the memory that
// follows it as the reserved field. For that reason, none of the library's generic netlink calls is used.
type genericHeader struct{ command, version uint8 }

func (genericHeader) Len() int            { return nl.SizeofGenlmsg }
func (h genericHeader) Serialize() []byte { return []byte{h.command, h.version, 0, 0} }

// askGeneric sends a generic netlink request, and returns the attributes of the reply.
func askGeneric(family uint16, header genericHeader, attrs ...Attr) ([]byte, error) {
	request := nl.NewNetlinkRequest(int(family), unix.NLM_F_ACK)
	request.AddData(header)
	for _, attr := range attrs {
		request.AddData(attr)
	}
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 {
		return nil, err
	}
	return replies[0][header.Len():], nil
}

// GenericFamily returns the number of a generic netlink family, and makes the kernel load it.
func GenericFamily(name string) (uint16, error) {
	answer, err := askGeneric(unix.GENL_ID_CTRL, genericHeader{unix.CTRL_CMD_GETFAMILY, nl.GENL_CTRL_VERSION}, Text(unix.CTRL_ATTR_FAMILY_NAME, name))
	return uint16(numberOf(Attribute(answer, unix.CTRL_ATTR_FAMILY_ID))), err
}
