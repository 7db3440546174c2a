// Package browsertest drives a real Chromium, for tests of pages.
//
// It speaks the DevTools protocol over a pipe. The few calls that the tests need
// do not justify a client library in the module of everyone who uses the cache.
package browsertest

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Widths of a window, in CSS pixels.
const (
	Phone   = 360
	Desktop = 1280
)

// patience bounds each wait for the browser, which is slow to start on a busy machine.
const patience = time.Minute

// Tab is the one tab of a browser. It fails its test on any error in a script, and
// on anything that the page's security policy blocks. It is not safe for concurrent use.
type Tab struct {
	tb       testing.TB
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	lastID   int
	session  string
}

type object = map[string]any

// Start starts a browser that ends with the test.
func Start(tb testing.TB) *Tab {
	tb.Helper()
	tab := &Tab{tb: tb}
	tab.launch()
	var target struct{ TargetID string }
	tab.call("Target.createTarget", object{"url": "about:blank"}, &target)
	var attached struct{ SessionID string }
	tab.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &attached)
	tab.session = attached.SessionID
	tab.call("Runtime.enable", nil, nil)
	tab.call("Log.enable", nil, nil)
	tab.Resize(Desktop)
	return tab
}

func (tab *Tab) launch() {
	tab.tb.Helper()
	theirCommands, commands, err := os.Pipe()
	tab.check(err)
	defer theirCommands.Close()
	replies, theirReplies, err := os.Pipe()
	tab.check(err)
	defer theirReplies.Close()
	tab.commands, tab.replies, tab.reader = commands, replies, bufio.NewReader(replies)

	args := []string{
		"--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--user-data-dir=" + filepath.Join(tab.tb.TempDir(), "profile"),
	}
	if os.Geteuid() == 0 { // Chromium refuses to start its sandbox as root.
		args = append(args, "--no-sandbox")
	}
	ctx, kill := context.WithCancel(context.Background())
	var log strings.Builder
	cmd := exec.CommandContext(ctx, "chromium", args...)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	// Wait returns when the last of Chromium's processes has closed stderr, and so has left the profile.
	cmd.Stderr, cmd.WaitDelay = &log, patience
	tab.tb.Cleanup(func() {
		defer kill()
		defer replies.Close()
		commands.Close() // Chromium ends when its pipe does.
		defer time.AfterFunc(patience, kill).Stop()
		if err := cmd.Wait(); err != nil {
			tab.tb.Logf("chromium: %v\n%s", err, &log)
		}
	})
	tab.check(cmd.Start())
}

// Resize sets the window's width. It is a phone's window up to Phone.
func (tab *Tab) Resize(width int) {
	tab.tb.Helper()
	tab.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width <= Phone}, nil)
}

// SetColorScheme has the browser prefer "light" or "dark".
func (tab *Tab) SetColorScheme(scheme string) {
	tab.tb.Helper()
	tab.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// Open loads a page, or loads it again.
func (tab *Tab) Open(url string) {
	tab.tb.Helper()
	tab.Eval(`window.isPrevious = true`)
	tab.call("Page.navigate", object{"url": url}, nil)
	tab.Await(`!window.isPrevious && document.readyState === "complete"`)
}

// Eval runs JavaScript in the page, and returns its value as JSON would have it.
func (tab *Tab) Eval(script string) any {
	tab.tb.Helper()
	var reply struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	tab.call("Runtime.evaluate", object{"expression": script, "returnByValue": true}, &reply)
	if reply.ExceptionDetails != nil {
		tab.tb.Fatalf("%s: %s", script, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// Text returns the text that a reader can see on the page.
func (tab *Tab) Text() string {
	tab.tb.Helper()
	text, _ := tab.Eval(`document.body?.innerText`).(string)
	return text
}

// Await waits until a JavaScript expression is true.
func (tab *Tab) Await(condition string) {
	tab.tb.Helper()
	for deadline := time.Now().Add(patience / 2); tab.Eval(condition) != true; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			tab.tb.Fatalf("gave up waiting for %s. The title is %q, and the page says:\n%s", condition, tab.Eval("document.title"), tab.Text())
		}
	}
}

// Screenshot returns the whole page as a PNG image.
func (tab *Tab) Screenshot() []byte {
	tab.tb.Helper()
	clip := tab.Eval(`({x: 0, y: 0, scale: 1, width: document.documentElement.scrollWidth, height: document.documentElement.scrollHeight})`)
	var image struct{ Data []byte }
	tab.call("Page.captureScreenshot", object{"captureBeyondViewport": true, "clip": clip}, &image)
	return image.Data
}

// call sends a command, and decodes its reply into result, unless that is nil.
func (tab *Tab) call(method string, params object, result any) {
	tab.tb.Helper()
	tab.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
	}{tab.lastID, tab.session, method, params})
	tab.check(err)
	_, err = tab.commands.Write(append(command, 0))
	tab.check(err)
	tab.check(tab.replies.SetReadDeadline(time.Now().Add(patience)))
	for {
		text, err := tab.reader.ReadBytes(0)
		tab.check(err)
		var message struct {
			ID            int
			Method        string
			Params        struct{ Entry struct{ Source string } }
			Result, Error json.RawMessage
		}
		tab.check(json.Unmarshal(text[:len(text)-1], &message))
		switch {
		case message.Method == "Runtime.exceptionThrown" || message.Params.Entry.Source == "security":
			tab.tb.Errorf("the console has %s", text)
		case message.ID != tab.lastID: // Some other event.
		case message.Error != nil:
			tab.tb.Fatalf("%s: %s", method, message.Error)
		case result == nil:
			return
		default:
			tab.check(json.Unmarshal(message.Result, result))
			return
		}
	}
}

func (tab *Tab) check(err error) {
	tab.tb.Helper()
	if err != nil {
		tab.tb.Fatalf("chromium: %v", err)
	}
}
