package keys

var MemberAt = memberAt
