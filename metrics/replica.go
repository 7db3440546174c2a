package metrics

// replicaReport is the replica in the page's JSON.
type replicaReport struct {
	OnReplica float64 `json:"replica_reads_per_second"`
	OnPrimary float64 `json:"primary_reads_per_second"`
	Behind    bool    `json:"behind"`
	Problem   string  `json:"problem,omitempty"`
}

func (o *observation) replicaReport() *replicaReport {
	if o.replica == nil {
		return nil
	}
	return &replicaReport{o.recent.rate(onReplica), o.recent.rate(onPrimary), o.replica.Behind, o.replica.Problem}
}

// replicaTrouble goes by recent reads, since only a read finds out how the replica is.
func (o *observation) replicaTrouble() []finding {
	if o.replica == nil {
		return nil
	}
	missed, all := o.recent.count(onPrimary), o.recent.count(onPrimary, onReplica)
	switch {
	case missed > 0 && o.replica.Problem != "":
		return found(causeReplicaUnused, degraded, "the replica cannot be used, so loads go to the primary")
	case missed < minEvents || missed < all/2:
		return nil
	case o.recent.count(repeatedOnPrimary) >= missed/2:
		return found(causeReplicaUnused, notice, "queries fail on the replica, so %s of loads go to the primary", percent(missed/all))
	}
	return found(causeReplicaUnused, notice, "the replica has not kept up, so %s of loads go to the primary", percent(missed/all))
}

func (o *observation) replicaBox() box {
	t := o.recent
	b := box{
		Name: "Replica", About: "Takes a load if it has caught up. Otherwise the primary does.", Problem: o.replica.Problem,
		State: "caught up", Figure: "idle", Caption: "no load has needed it",
	}
	switch {
	case o.replica.Problem != "":
		b.State, b.Level = "cannot be used", notice
	case o.replica.Behind:
		b.State, b.Level = "behind", notice
	case o.replica.OnReplica == 0:
		b.State = "has taken no load yet"
	}
	if all := t.count(onReplica, onPrimary); all > 0 {
		b.Figure, b.Caption = percent(t.count(onReplica)/all), "of loads go to the replica"
	} else if o.replica.OnReplica+o.replica.OnPrimary > 0 {
		b.State += " at the last load"
	}
	if trouble := o.replicaTrouble(); len(trouble) > 0 {
		b.Level, b.Note = trouble[0].level, "Answers stay right, but the primary has more to do."
	}
	b.count(t.rate(onReplica), "%s/s on the replica")
	b.count(t.rate(onPrimary), "%s/s on the primary")
	b.count(t.rate(repeatedOnPrimary), "%s/s failed on the replica first")
	return b
}
