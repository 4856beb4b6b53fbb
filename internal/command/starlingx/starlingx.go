// Package starlingx turns the device records of StarlingX's inventory into devices.
package starlingx

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/internal/lazyregexp"
	"github.com/holdfast-edge/holdfast/internal/limit/bounded"
	"github.com/holdfast-edge/holdfast/pkg/config"
)

var recordKey = lazyregexp.New(`^(?:\s|#[^\n]*)*[\[{](?s:.*)['"](?:pciaddr|pdevice_id|sriov_numvfs|extra_info)['"]\s*:`)

// tableRow matches a row of the table that StarlingX's command line prints, which cuts and wraps long values.
var tableRow = lazyregexp.New(`(?m)^\| +(?:sriov_numvfs|extra_info) +\|`)

// IsRecords reports whether a text holds records.
func IsRecords(text []byte) bool { return recordKey().Match(text) || tableRow().Match(text) }

// Convert returns the records as a config with nothing but devices, or a [*config.Error]. If there are several
// records, it leaves out the PCI functions that can have no VFs. The name is only for messages.
func Convert(name string, text []byte) (config.Config, error) {
	p := &parser{rest: string(text), line: 1}
	values, err := p.all()
	if err != nil && tableRow().Match(text) {
		err = errors.New("it is a table; give the record as a Python dict or as JSON")
	}
	if err != nil {
		return config.Config{}, &config.Error{File: name, Problems: []config.Problem{{Place: config.Place{Line: p.line}, Cause: "not a whole record: " + err.Error()}}}
	}
	var c config.Config
	var problems []config.Problem
	lines := map[string]int{}
	cards := records(values)
	// Check the number of records first, as each record may allocate a device and several problems.
	if len(cards) > bounded.MaxLength {
		return c, &config.Error{File: name, Problems: []config.Problem{{Cause: fmt.Sprintf("%d records is past the limit of %d", len(cards), bounded.MaxLength)}}}
	}
	for _, v := range cards {
		r := &record{value: v}
		device := r.device()
		c.Devices, problems, lines[device.ID] = append(c.Devices, device), append(problems, r.problems...), v.line
	}
	if err := config.CheckLimits(name, c); err != nil {
		return config.Config{}, err
	}
	if len(problems) == 0 {
		c, problems = validated(c, lines)
	}
	if len(problems) > 0 {
		return config.Config{}, &config.Error{File: name, Problems: problems}
	}
	return c, nil
}

// records returns the device records in the values. It unwraps lists, and the reply of StarlingX's API.
func records(values []value) (all []value) {
	for _, v := range values {
		if list, wrapped := v.fields["pci_devices"]; wrapped {
			v = list
		}
		if all = append(all, v.items...); v.fields != nil || v.text != nil {
			all = append(all, v)
		}
	}
	if len(all) == 1 {
		return all
	}
	return slices.DeleteFunc(all, func(v value) bool {
		_, known := v.fields["sriov_totalvfs"]
		return known && cmp.Or(v.get("sriov_totalvfs"), "0") == "0" && !strings.Contains(v.get("extra_info"), "expected_") && len(v.fields["extra_info"].fields) == 0
	})
}

// validated validates the devices by writing them as a config file and reading that file back.
func validated(c config.Config, lines map[string]int) (config.Config, []config.Problem) {
	var text bytes.Buffer
	_ = config.Write(&text, c)
	document, err := config.Read("", &text)
	if err != nil {
		return c, []config.Problem{{Cause: strings.TrimLeft(err.Error(), ":0123456789 ")}}
	}
	for i := range document.Problems {
		p := &document.Problems[i]
		p.Line, p.Other.Line = lines[p.ID], 0
	}
	return document.Config, document.Problems
}

type record struct {
	value
	name     string
	problems []config.Problem
}

func (r *record) fail(format string, args ...any) {
	at := config.Place{Line: r.line}
	if r.name != "" {
		at.Kind, at.ID, at.Name = config.KindDevice, r.name, r.name
	}
	r.problems = append(r.problems, config.Problem{Place: at, Cause: fmt.Sprintf(format, args...)})
}

// get returns a field's text. It returns "" for None, also in quotes, and for a key that is absent.
func (v value) get(key string) string {
	if text := v.fields[key].text; text != nil && *text != "None" {
		return strings.TrimSpace(*text)
	}
	return ""
}

// extraInfo returns the record's field extra_info, a dict that is usually quoted as a string.
func (r *record) extraInfo() value {
	if r.get("extra_info") == "" {
		return r.fields["extra_info"]
	}
	values, err := (&parser{rest: r.get("extra_info")}).all()
	if err != nil || len(values) != 1 || values[0].text != nil || values[0].items != nil {
		r.fail("extra_info is not a whole dict")
		return value{}
	}
	return values[0]
}

func (r *record) count(from value, key string) *uint16 {
	if from.get(key) == "" {
		return nil
	}
	number, err := strconv.ParseUint(from.get(key), 10, 16)
	if err != nil {
		r.fail("%s %.80q is not a number up to %d", key, from.get(key), math.MaxUint16)
	}
	return new(uint16(number))
}

// driver returns the expected driver if the record has that key, and else the observed driver. An
// expected None means no driver, and an observed None means unknown.
func (r *record) driver(expected value, key, observedKey string) string {
	if _, given := expected.fields[key]; given {
		return cmp.Or(expected.get(key), config.NoDriver)
	}
	return r.get(observedKey)
}

func (r *record) device() config.Device {
	d := config.Device{PCI: r.get("pciaddr")}
	if r.name = r.get("name"); d.PCI == "" {
		r.fail("the record has no pciaddr; add the PCI address of the card itself, not of a VF")
	} else if r.name == "" {
		r.name = "pci_" + strings.NewReplacer(":", "_", ".", "_").Replace(d.PCI)
	}
	d.ID, d.Name = r.name, r.name
	expected := r.extraInfo()
	d.Driver, d.VFDriver = r.driver(expected, "expected_driver", "driver"), r.driver(expected, "expected_vf_driver", "sriov_vf_driver")
	if d.VFs = r.count(expected, "expected_numvfs"); d.VFs == nil {
		d.VFs = r.count(r.value, "sriov_numvfs")
	}
	if d.VFs == nil || *d.VFs == 0 {
		if d.VFDriver == config.NoDriver || expected.get("expected_vf_driver") == "" {
			d.VFDriver = ""
		}
		return d
	}
	if total := r.count(r.value, "sriov_totalvfs"); total != nil && *d.VFs > *total {
		r.fail("%d VFs are expected, and sriov_totalvfs is %d", *d.VFs, *total)
	}
	if d.Driver == "" {
		r.fail("VFs are expected, but the PF driver is missing: it has neither expected_driver nor driver")
	}
	switch d.VFDriver {
	case "":
		r.fail("VFs are expected, but the VF driver is missing: it has no expected_vf_driver, and sriov_vf_driver is None, " +
			"as after a crash. Put the driver that the VFs had in sriov_vf_driver")
	case "netdevice":
		d.VFDriver = "" // "netdevice" means the kernel's default driver.
	}
	return d
}
