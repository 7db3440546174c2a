package redistest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestServerDiesWithTheTestBinary(t *testing.T) {
	const inChild = "REDISTEST_EXIT_WITHOUT_CLEANUP"
	if os.Getenv(inChild) != "" {
		fmt.Print(Start(t).Info("process_id"))
		os.Exit(3)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), inChild+"=1", "TMPDIR="+t.TempDir())
	pid, err := child.Output()
	if child.ProcessState.ExitCode() != 3 {
		t.Fatalf("child: %v\n%s", err, pid)
	}
	Eventually(t, "the orphaned server to die", func() bool {
		status, err := os.ReadFile("/proc/" + string(pid) + "/status")
		return err != nil || strings.Contains(string(status), "zombie")
	})
}
