package config_test

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/config"
)

// spoil makes a zero value another.
func spoil(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[netip.Addr]():
		v.Set(reflect.ValueOf(netip.IPv6Loopback()))
	case v.Type() == reflect.TypeFor[netip.Prefix]():
		v.Set(reflect.ValueOf(netip.MustParsePrefix("::/0")))
	case v.Kind() == reflect.Struct:
		spoil(v.Field(0))
	case v.Kind() == reflect.Array:
		spoil(v.Index(0))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	case v.Kind() == reflect.String:
		v.SetString("x")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	default:
		v.SetUint(1)
	}
}

func heedsEachField[T interface{ Equal(T) bool }](t *testing.T) {
	for i := range reflect.TypeFor[T]().NumField() {
		var zero, changed, alike T
		spoil(reflect.ValueOf(&changed).Elem().Field(i))
		if spoil(reflect.ValueOf(&alike).Elem().Field(i)); zero.Equal(changed) || !alike.Equal(changed) {
			t.Errorf("%T.Equal is wrong about %s", zero, reflect.TypeFor[T]().Field(i).Name)
		}
	}
}

func TestEqualHeedsEverySetting(t *testing.T) {
	heedsEachField[config.Network](t)
	heedsEachField[config.App](t)
	heedsEachField[config.Interface](t)
}
