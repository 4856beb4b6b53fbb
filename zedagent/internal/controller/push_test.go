package controller

import (
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/holdfast-edge/holdfast/internal/proto/eveapi"
)

func TestReportsAreRetriedAndDroppedAsEVEDoes(t *testing.T) {
	for code := 400; code < 600; code++ {
		retried := code >= 500 || slices.Contains([]int{401, 403, 407, 408, 429}, code)
		if err := (reply{code: code}).verdict(); err == nil || errors.Is(err, ErrRejected) == retried {
			t.Errorf("the verdict on %d is %v", code, err)
		}
	}
}

func pushOf(device *eveapi.EdgeDevConfig, tail ...byte) (*Push, error) {
	device.Id = &eveapi.UUIDandVersion{Uuid: adamsDevice}
	data, _ := proto.Marshal(device)
	return readPush(&eveapi.ConfigResponse{Config: append(data, tail...)}, adamsDevice)
}

func TestAConfigIsReceivedAtItsTimestampOrElseOnArrival(t *testing.T) {
	stamp, before := time.Unix(1893456000, 123456789).UTC(), time.Now()
	if push, err := pushOf(&eveapi.EdgeDevConfig{ConfigTimestamp: timestamppb.New(stamp)}); err != nil || !push.Received.Equal(stamp) {
		t.Errorf("with a timestamp: %+v, %v", push, err)
	}
	if push, err := pushOf(&eveapi.EdgeDevConfig{}); err != nil || push.Received.Before(before) || !push.Timestamp.IsZero() {
		t.Errorf("without one: %+v, %v", push, err)
	}
	var refusal *Refusal
	if _, err := pushOf(&eveapi.EdgeDevConfig{ConfigTimestamp: timestamppb.New(stamp)}, 0x22, 0x7f); !errors.As(err, &refusal) || !refusal.Received.Equal(stamp) {
		t.Errorf("cut off: %#v", err)
	}
}

func TestASwitchIsKnownAndABadValueIsItsError(t *testing.T) {
	push, err := pushOf(&eveapi.EdgeDevConfig{ConfigItems: []*eveapi.ConfigItem{{Key: eveapi.Maintenance, Value: "enabled"}, {Key: eveapi.MSSClamping, Value: "perhaps"}}})
	if err != nil {
		t.Fatal(err)
	}
	if bad := push.Items[eveapi.MSSClamping]; !push.Maintenance || push.Items[eveapi.Maintenance] != (Item{Value: "enabled"}) || bad.Unknown || bad.Error == "" {
		t.Errorf("the terms are %+v", push.Settings)
	}
}

func TestTimersTakeWhatEVEDoes(t *testing.T) {
	push, err := pushOf(&eveapi.EdgeDevConfig{ConfigItems: []*eveapi.ConfigItem{
		{Key: eveapi.TrialRetry, Value: "0"}, {Key: eveapi.ConfigInterval, Value: "0"},
		{Key: eveapi.InfoInterval, Value: "5"}, {Key: eveapi.InfoInterval, Value: "4294967295"},
	}})
	if err != nil {
		t.Fatal(err)
	}
	if !push.NoRetry || push.Items[eveapi.TrialRetry].Error != "" {
		t.Errorf("a retry timer of 0 does not mean never: %+v", push.Settings)
	}
	if push.Timer(eveapi.ConfigInterval) != time.Minute || push.Items[eveapi.ConfigInterval].Error == "" {
		t.Errorf("a poll interval of 0 is not refused: %+v", push.Settings)
	}
	if push.Timer(eveapi.InfoInterval) != longestTimer || push.Items[eveapi.InfoInterval] != (Item{Value: "86400"}) {
		t.Errorf("a long timer is not cut to a day: %+v", push.Settings)
	}
}
