package testfleet

import (
	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-edge/holdfast/internal/lab/fleet"
	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

// The sizes at which EVE closes a batch of device logs, in compressed bytes, and a flow message, in records.
const maxLogBatch, maxFlowRecords = 50_000, 125

func (c *checker) deviceLogs(payload []byte) []*eveapi.LogEntry {
	header, entries, err := fleet.ReadDeviceLogs(payload)
	c.require(err == nil, "Adam would silently drop the rest of a batch of logs: %v", err)
	c.require(header.GetDevID() == fleet.UUID && header.GetEveVersion() != "", "a batch of logs lacks devID or eveVersion")
	c.require(len(entries) > 0 && len(payload) <= maxLogBatch, "a batch of logs is empty or too large")
	for _, entry := range entries {
		// Adam stores an entry as protojson, which refuses a timestamp that is out of range.
		_, err := protojson.Marshal(entry)
		c.require(err == nil, "Adam cannot store a log entry: %v", err)
		_, err = logrus.ParseLevel(entry.GetSeverity())
		c.require(err == nil, "a log entry has the severity %q", entry.GetSeverity())
		c.require(entry.GetSource() != "" && entry.GetContent() != "" && entry.GetTimestamp() != nil, "a log entry lacks its source, content or timestamp")
	}
	return entries
}

// flowLog decodes a flow message as eden does, which skips a message that it cannot decode, and filters by the device and the scope.
func (c *checker) flowLog(payload []byte) *eveapi.FlowMessage {
	m := &eveapi.FlowMessage{}
	err := proto.Unmarshal(payload, m)
	c.require(err == nil, "eden cannot decode a flow message: %v", err)
	scope, records := m.GetScope(), len(m.GetFlows())+len(m.GetDnsReqs())
	c.require(m.GetDevId() == fleet.UUID, "a flow message has the devId %q", m.GetDevId())
	c.require(scope.GetUuid() != "" && scope.GetIntf() != "" && scope.GetLocalIntf() != "" && scope.GetNetInstUUID() != "", "a flow message has the scope %v", scope)
	c.require(records > 0 && records <= maxFlowRecords, "a flow message has %d records", records)
	for _, record := range m.GetFlows() {
		flow, start, end := record.GetFlow(), record.GetStartTime(), record.GetEndTime()
		c.addresses("a flow", []string{flow.GetSrc(), flow.GetDest()})
		c.require(flow.GetProtocol() > 0, "a flow has no protocol")
		c.require(start.GetSeconds() > 0 && !end.AsTime().Before(start.AsTime()), "a flow has no start, or has not ended after its start")
		switch record.GetAction() {
		case eveapi.ACLAction_ActionDrop:
			c.require(record.GetTxPkts()+record.GetRxPkts() > 0, "a dropped flow has no packets")
		case eveapi.ACLAction_ActionAccept:
		default:
			c.require(false, "a flow has no action")
		}
	}
	for _, request := range m.GetDnsReqs() {
		c.require(request.GetHostName() != "" && len(request.GetAddrs()) > 0 && request.GetRequestTime().GetSeconds() > 0, "a DNS request lacks its name, addresses or time")
		c.addresses("a DNS request", request.GetAddrs())
	}
	return m
}
