package top

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/holdfast-edge/holdfast/internal/command/terminal"
	"github.com/holdfast-edge/holdfast/internal/store"
)

// The escape sequences that switch to the alternate screen, hide the cursor and stop lines from wrapping, and those that undo this.
const enterScreen, leaveScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"

// Run shows the live screen on the standard output, which must be a terminal, until the user quits or ctx ends.
func Run(ctx context.Context, dirs store.Dirs) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	keys := make(chan string)
	if input := int(os.Stdin.Fd()); terminal.Is(os.Stdin) {
		earlier, err := term.MakeRaw(input)
		if err != nil {
			return fmt.Errorf("read keys from the terminal: %w", err)
		}
		defer func() { _ = term.Restore(input, earlier) }()
		go readKeys(ctx, keys)
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	fmt.Print(enterScreen)
	defer fmt.Print(leaveScreen)

	// The kernel's console and serial terminals lack the block characters.
	kind := os.Getenv("TERM")
	view := View{colour: os.Getenv("NO_COLOR") == "", ascii: kind == "linux" || strings.HasPrefix(kind, "vt")}
	source, ticks := newSource(dirs), time.NewTicker(interval)
	defer ticks.Stop()
	var m Model
	var shown []string
	m.update(source.read())
	for {
		// A serial terminal has no size.
		width, height, _ := term.GetSize(int(os.Stdout.Fd()))
		view.width, view.height = cmp.Or(max(width, 0), 80), cmp.Or(max(height, 0), 24)
		screen := view.render(&m)
		if _, err := os.Stdout.WriteString(changes(shown, screen)); err != nil {
			return err
		}
		shown = screen
		select {
		case <-ctx.Done():
			return nil
		case <-ticks.C:
			m.update(source.read())
		case <-resized:
			shown = nil
		case input, open := <-keys:
			if !open || view.press(input, &m) {
				return nil
			}
		}
	}
}

// readKeys sends what the user types, and closes the channel when the terminal has gone.
func readKeys(ctx context.Context, keys chan<- string) {
	defer close(keys)
	for buffer := make([]byte, 256); ; {
		n, err := os.Stdin.Read(buffer)
		if err != nil {
			return
		}
		select {
		case keys <- string(buffer[:n]):
		case <-ctx.Done():
			return
		}
	}
}

// changes returns the output that turns one screen into the next. It has only the lines that differ, which matters on a slow link.
func changes(shown, next []string) string {
	var out strings.Builder
	for i, line := range next {
		if len(shown) != len(next) || shown[i] != line {
			fmt.Fprintf(&out, "\x1b[%dH\x1b[K%s", i+1, line)
		}
	}
	return out.String()
}
